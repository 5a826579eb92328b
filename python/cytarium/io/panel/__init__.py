"""The panel, and inferring one from what files say and hold."""
