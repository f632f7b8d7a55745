"""How good an agent is, by playing or by a log."""
