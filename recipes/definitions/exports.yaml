version: 1
description: |
  Definitions for exports that write files, under `import: [exports]`.

define: |
  def memory_plan(records, kept, alignment=1):
      """The offset of each tensor in one block of memory, and the size of that. Each takes the first gap that fits.

      A record needs the fields `reads`, `writes`, and `sizes` for what it writes. The names in `kept` live to the end.
      """
      last = {tensor: step for step, record in enumerate(records) for tensor in record["writes"] + record["reads"]}
      last = {**last, **{tensor: len(records) for tensor in kept}}
      offsets, live, total = {}, [], 0          # `live` has [start, end, last step], in order
      for step, record in enumerate(records):
          live = [block for block in live if block[2] >= step]
          for tensor, needed in zip(record["writes"], record["sizes"]):
              room, start = (needed + alignment - 1) // alignment * alignment, 0
              for block in live:
                  start = start if start + room <= block[0] else max(start, block[1])
              offsets = {**offsets, tensor: start}
              live, total = sorted(live + [[start, start + room, last[tensor]]]), max(total, start + room)
      return offsets, total

  def strides(dims):
      """How many elements lie between neighbours along each axis. It is 0 for a dim of 1, so that this broadcasts."""
      return [prod(dims[axis + 1:]) if dim > 1 else 0 for axis, dim in enumerate(dims)]
