"""Into how many chunks a step's tasks are cut. A chunk is what a thread takes or steals."""

# Handing a step to other threads takes about half a microsecond: some 2,000 vector instructions.
MIN_CHUNK_INSTRUCTIONS = 3000
# Spare chunks let a thread that runs ahead steal from one that was held up.
_CHUNKS_PER_THREAD = 8


def chunks_for(instructions: int, threads: int) -> int:
    chunks = min(instructions // MIN_CHUNK_INSTRUCTIONS, threads * _CHUNKS_PER_THREAD)
    if threads == 1 or chunks < 2:
        return 1
    return chunks - chunks % threads or chunks
