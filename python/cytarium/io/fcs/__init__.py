"""The FCS format: reading a file's keywords and events, and writing one."""
