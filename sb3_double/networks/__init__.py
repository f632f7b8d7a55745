"""The Q-networks and the policies that hold them."""
