# Empty, and kept for defaults lists that name it. `sweep help settings` shows the defaults.
