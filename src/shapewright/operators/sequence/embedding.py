"""The `embedding` operator."""

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.sequence._tokenwise import MAX_COUNT
from shapewright.tensor import Embedding, Tensor


def _relation(s: Shapes) -> None:
    if not s.has_rank("ids") or s.rank("ids") > 1:
        s.axes("ids", 2)


@declare(
    "embedding",
    category="sequence",
    shape="ids[B, ...]:int64 -> out[B, ..., D]",
    shape_text="The ids are a sequence `[B, T]`, or one for each sample, `[B]`.",
    args={
        "num_embeddings": Arg(int, min=1, max=MAX_COUNT, help="Size of the vocabulary."),
        "dim": Arg(int, inferable=True, min=1, max=MAX_COUNT, dim="D", help="Width of a row."),
    },
    positional=("num_embeddings", "dim"),
    relation=_relation,
    examples=[
        Example("embedding(16, 8)", ("B", "T"), note="Sixteen words.", input_dtype="int64"),
        Example(
            'embedding(16, 4, name="words")\nlinear(bias=False, tie={"weight": "words.weight"})',
            ("B", 5),
            ("B", 5, 16),
            "A language model's head shares the table.",
            input_dtype="int64",
        ),
    ],
)
def embedding(args: Args, ids: Tensor) -> Tensor:
    """Looks up a learnt vector for each integer id.

    The vectors are the rows of `weight [num_embeddings, dim]`, which start as standard normal
    draws. An id outside the table is an error at run time.

    Each row's gradient is the sum over the places that read it. Training and eval are alike.
    """
    return Embedding("", args.num_embeddings, args.dim)(ids)
