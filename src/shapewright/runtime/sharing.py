"""How widely a step is worth sharing between threads."""

# Sharing a step between threads takes about half a microsecond: some 2,000 vector instructions.
_MIN_SHARE_INSTRUCTIONS = 3000
# Spare shares let a thread that runs ahead take over from one that was held up.
_SHARES_PER_THREAD = 8


def shares_for(instructions: int, threads: int) -> int:
    shares = min(instructions // _MIN_SHARE_INSTRUCTIONS, threads * _SHARES_PER_THREAD)
    if threads == 1 or shares < 2:
        return 1
    return shares - shares % threads or shares
