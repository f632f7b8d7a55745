"""The values of unset options, and the checks between options."""
