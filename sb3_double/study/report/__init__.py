"""`sb3-double report`: from run folders to a page, tables and figures."""
