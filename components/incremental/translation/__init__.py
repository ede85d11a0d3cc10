"""New languages learned in context, apart and in sequence."""
