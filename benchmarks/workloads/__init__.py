"""The contestants of `interfaces.py`. Each public function builds one, ready to be timed."""
