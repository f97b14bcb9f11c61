"""The `studyseal` program. Each command parses its options, calls one function of the Python API, and prints."""
