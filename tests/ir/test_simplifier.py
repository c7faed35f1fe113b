import pytest

from shapewright import uir
from shapewright.ir.simplifier import count_ops

PARAMS = """
    %i = param 0 dtype=i32   %j = param [] [0 7] slot=1 dtype=i32
    %k = param [] [0 99] slot=2 dtype=i32
    %f = param 3 dtype=f32   %v = param 4 dtype=f32 shape=[6]   %b = param 5 dtype=bool
"""


@pytest.mark.parametrize(
    ("text", "ops"),
    [
        ("%a = add %i 3  %out = add %a -3", 0),
        ("%out = sub %i %i", 0),
        ("%out = mod %j 8", 0),
        ("%out = max %j 7", 0),
        ("%a = mul %k 8  %s = add %a %j  %out = div %s 8", 0),
        ("%a = mul %k 8  %s = add %a %j  %out = mod %s 8", 0),
        ("%q = div %i 4  %a = mul %q 4  %r = mod %i 4  %out = add %a %r", 0),
        ("%q = div %i 4  %out = div %q 2", 1),
        ("%c = cmplt %j 8  %out = where %c %f 0.0", 0),
        ("%n = xor %b true  %out = xor %n true", 0),
        ("%n = neg %f  %out = neg %n", 0),
        ("%out = add %f -0.0", 0),
        ("%out = exp2 3.0", 0),
        ("%sq = mul %i %i  %out = call %sq 3", 0),
        ("%p = pad %v [2 1]  %out = shrink %p 2 [6]", 0),
        ("%p = pad %v [2 1]  %out = shrink %p 3 [2]", 1),
        ("%r = reshape %v [2 3]  %t = permute %r [1 0]  %out = permute %t [1 0]", 1),
        ("%out = index [%f 1.0] 0", 0),
        # These would change a bit.
        ("%out = add %f 0.0", 1),
        ("%out = mul %f 0.0", 1),
        ("%a = add %f 1.0  %out = add %a 1.0", 2),
        ("%a = mul %i 2  %out = div %a 2", 2),
        ("%r = recip %f  %out = recip %r", 2),
        ("%p = pad %v [1 1]  %out = exp2 %p", 2),
    ],
)
def test_ops_left(text, ops):
    simpler = uir.parse(uir.simplify(uir.parse(PARAMS + text)))
    assert count_ops([simpler.bindings["out"]]) == ops


def test_a_load_keeps_its_place_although_the_user_that_pins_it_is_dead():
    program = uir.parse("""
        %t = buffer 1 dtype=i32 slot=0   %i = range 5   %c = shrink %t 0 []   %old = load %c
        %out = mul %old 0   %new = add %old %i
        %s = store %c %new   %e = end %s %i   %t1 = after %t %e
    """)
    for each in (program, uir.parse(uir.simplify(program))):
        assert uir.run(each, backend="interpreter").buffers[0].tolist() == [4]
