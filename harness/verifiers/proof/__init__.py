"""Pure checks on what a server reported."""
