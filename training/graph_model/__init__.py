"""All that answers from the graph with no encoder, and the votes by which that joins an encoder's outputs."""
