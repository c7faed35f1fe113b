"""Small tokenizers, built with the API of the release that transformers requires."""

from tokenizers import Tokenizer, decoders, models, pre_tokenizers


def byte_tokenizer():
    """GPT-2's kind, with a token for each byte."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({each: n for n, each in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer
