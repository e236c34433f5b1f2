"""From files to batches: finding, reading, encoding, ordering and packing examples."""
