"""Whatever the text, the result is a plan or a coded error that can be printed."""

import random

import pytest

import shapewright as sw

ATOMS = "x h w W B T i 0 1 2 4 -1 0.5 True None ... 'a' () (1,2) relu() linear() split(2) f() g(h)"
EXPRESSIONS = """
    linear(@) linear(@,@) relu(@) add(@,@) pad(@,@) concat(@,@) reshape(@) chunk(@) f(@) g(@,w=@)
    relu(name=@) f(name=@) linear(4,tie={'weight':@}) linear(4,init={'bias':normal(std=@)}) nope(@)
    linear(4,init=@,trainable=@) shared(g)(@) (@+@) (@-@) (@*@) (@/@) (@//@) (@%@) (@**@) (-@)
    (@<@) (@==@) (@~in~@) (@~is~@) (not~@) (@~or~@) (@~if~@~else~@) (@,@) [@] {'k':@}
    (@).shape (@).shape[@] (@)[@] (@)[:,@] (@)[...,@:@] (@)[@:@:@]
"""
STATEMENTS = """
    @ @ h=@ h=@ w=@ W=@ out=@ h,w=@ h:[B,@]=@ h:@ h:int64[@,@] g=shared(g) output([@,@]) output(h=@)
    input([B,@]) input(h=[@,@],x=@) for~i~in~range(@):$ for~i~in~@:$ for~h,w~in~@:$ if~@:$ return~@
    def~f(h:@=@)->@:$ def~g(h,w=@):$ while~@:$ from~a~import~f
"""


def filled(template, rng, depth):
    text = ""
    for character in template:
        if character == "@":
            nested = depth > 0 and rng.random() < 0.55
            text += filled(rng.choice((EXPRESSIONS if nested else ATOMS).split()), rng, depth - 1)
        elif character == "$":
            text += "".join(f"\n  {line}" for line in config(rng, 2).split("\n"))
        else:
            text += character.replace("~", " ")
    return text


def config(rng, most):
    return "\n".join(
        filled(rng.choice(STATEMENTS.split()), rng, 3) for _ in range(rng.randint(1, most))
    )


def outcome(rng):
    prelude = "def f(h=x):\n  relu(h)\ndef g(h,w=4):\n  linear(h,w)\nh=x\nw=2\nW=4\ni=1\n"
    source = prelude * (rng.random() < 0.7) + config(rng, 4)
    try:
        return str(sw.resolve(source, input_shape=rng.choice([("B", 4), ("B", "T", 4), (2, "?")])))
    except sw.ShapewrightError as error:
        return str(error)
    except Exception as error:
        error.add_note(source)
        raise


@pytest.mark.parametrize("seed", range(4))
def test_random_configs(seed):
    rng = random.Random(seed)
    outcomes = [outcome(rng) for _ in range(150)]
    assert all(text.startswith(("Network: ", "E_")) for text in outcomes)
    assert any(text.startswith("Network: ") for text in outcomes)


SOUND = (
    "input([B, T, 8])\nW = 4\ndef f(h, w=W):\n    'Text.'\n"
    "    return h + linear(relu(linear(h, w)))\n"
    "for i in range(2):  # caf\u00e9\n    h: [B, T, 8] = f(x if i == 0 else h)\n"
    'linear(h[:, 0], 2, init={"weight": normal(std=0.5)})\n'
)
DAMAGE = [
    *"()[]{},:;=.#'\"\\\n\t -*@\0\f\r\u2028\ufeff\u201c\u2212\xa0\U0001f600\ud800",
    "9" * 5000,
]


@pytest.mark.parametrize("seed", range(2))
def test_damaged_text(seed):
    rng = random.Random(seed)
    assert sw.resolve(SOUND).nodes
    for _ in range(200):
        place = rng.randrange(len(SOUND))
        source = SOUND[:place] + rng.choice(["", *DAMAGE]) + SOUND[place + rng.randrange(3) :]
        try:
            sw.resolve(source)
        except sw.ShapewrightError as error:
            assert str(error).encode().startswith(b"E_"), source
