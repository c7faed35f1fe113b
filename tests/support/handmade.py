"""Images whose routines are written by hand, to test the runtime without the compiler."""

from shapewright.runtime.image import Image, Port, Step
from shapewright.runtime.machine import assemble


def image(steps, ports, slots=(), sizes=(), checks=()):
    """Each step is LLVM text and a count of tasks. `%p0` and on are the slots, then the ports."""
    arrays = tuple(range(len(slots) + ports))
    pointers = "".join(
        f"%p{n}.at = getelementptr ptr, ptr %bases, i64 {len(sizes) + n}\n"
        f"%p{n} = load ptr, ptr %p{n}.at\n"
        for n in arrays
    )
    parameters = "i64 %task, i64 %thread, ptr %counters, ptr %bases, ptr %arrays"
    text = "".join(
        f"define void @step{n}({parameters}) {{\n{pointers}{body}\nret void\n}}\n"
        for n, (body, _) in enumerate(steps)
    )
    run = tuple(
        Step(f"step{n}", tasks, 10**9, arrays, "", 0, None) for n, (_, tasks) in enumerate(steps)
    )
    outputs = (Port("", "i64", ()),) * ports
    return Image((assemble(text),), sizes, slots, (), (), outputs, (), run, checks)
