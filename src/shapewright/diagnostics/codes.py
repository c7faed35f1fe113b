"""Every error code, with its entry in the manual."""

from __future__ import annotations

CODES: dict[str, str] = {
    "E_SYNTAX": "The text is outside the language, calls an unknown operator, is not UTF-8, or "
    "imports a file that is missing, outside the config's folder or part of a cycle.",
    "E_NAME": "A variable is undefined, a node id is malformed or taken, or a macro is defined "
    "twice.",
    "E_BINDING": "A tensor input is missing or given twice, a node or input is never used, a "
    "constant is set twice, a tie names an unknown node, or a model is called with the wrong "
    "inputs.",
    "E_CURRENT": "A call needs the current tensor, but the call before it returned several. Pass "
    "the one you mean.",
    "E_OUTPUT": "A declared output is not bound to exactly one tensor.",
    "E_OUTPUT_ARITY": "The names on the left of `=` or in a `for` do not match the number of "
    "values.",
    "E_ARGUMENT": "An argument, operand or option is unknown, missing, given twice, of the wrong "
    "type or out of range.",
    "E_POLICY_CONFLICT": "The operator has no such policy, or an argument contradicts it.",
    "E_DTYPE": "A tensor's dtype is not the one its port takes. `cast` converts it.",
    "E_CONSTRAINT": "No sizes satisfy the network: ranks or extents conflict, a division is not "
    "exact, or a size that should vary can have only one value.",
    "E_RESHAPE": "A reshape would change the number of elements.",
    "E_AMBIGUOUS": "Several sizes fit. Give an argument, an annotation or the output shape.",
    "E_UNRESOLVED": "All shapes are known, but they do not determine an omitted argument.",
    "E_SCHEMA": "A shape, dtype, port name, tie, sidecar, saved plan, device or seed is malformed.",
    "E_RESOURCE": "A limit is exceeded, or `limits` is malformed. The message names the limit.",
    "E_INITIALIZATION": "`init=` has a bad value, or names no parameter of the node.",
    "E_TRAINABILITY": "`trainable=` has a bad value, or names no parameter of the node, or a "
    "trainer has nothing to train.",
    "E_CAPTURE": "A port is given something that is not a tensor, or a `Symbol` is used as a "
    "Python value or outside the function that made it.",
    "E_OPERATOR": "`ops` or a registry has no operator of that name.",
    "E_REGISTRY": "An operator's declaration is invalid, or its name is taken.",
    "E_STATE_VERSION": "A saved plan has a format version or an operator that this release does "
    "not know.",
    "E_INTEGRITY": "A saved plan does not match its digests or its own shapes.",
    "E_PRETRAINED": "A `pretrained` model cannot be found or loaded, or lacks the output that "
    "was asked for.",
    "E_UNSUPPORTED": "The request is valid, but this back end or operator cannot do it.",
    "E_RUNTIME": "A call breaks the model's shape, dtype or device contract.",
    "E_UIR_TYPE": "A `.uir` op is given operands or attributes that it does not take, or a traced "
    "function misuses a tensor.",
    "E_UIR_BOUNDS": "The interval of a `.uir` offset, index or argument does not prove it in "
    "range.",
    "E_UIR_CALL": "A `.uir` call does not fit its params, or a param is used outside a call.",
    "E_UIR_MEMORY": "The versions of a `.uir` buffer do not form one chain, or a slot is taken.",
    "E_UIR_LOOP": "A `.uir` range or scan is not closed exactly once, or is used or nested where "
    "that is not allowed.",
    "E_UIR_RACE": "The iterations of a parallel `.uir` loop are not proved to be independent of "
    "each other.",
    "E_UIR_GRADIENT": "A gradient passes through an op that has none.",
    "E_UIR_ASSERT": "A `.uir` assert does not hold.",
    "E_FILE": "A file cannot be read or written.",
    "E_WEIGHTS": "A checkpoint's names, shapes or dtypes do not fit the network. Nothing is "
    "loaded.",
    "E_DATA": "A table, archive, text or folder of examples is malformed or ambiguous, or does "
    "not fit the network or the loss.",
    "E_RESUME": "A training run's folder is taken or in use, or its checkpoint was made with "
    "another network, other data or other settings.",
    "E_DIVERGED": "Training made the loss or the weights NaN or infinite. The last good checkpoint "
    "is kept.",
    "E_DEPENDENCY": "A feature needs a package that is not installed. The message names the extra.",
    "E_INTERNAL": "A check on our own work failed. This is a bug in Shapewright.",
}
