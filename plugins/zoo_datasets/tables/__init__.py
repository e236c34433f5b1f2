"""What all readers of tables share: from the cells of a file to rows, and the roles of their columns."""
