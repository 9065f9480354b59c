"""All that needs concrete data or a clock: packing, precision, slices, threads and progress."""
