"""What every part of the package stands on. Nothing here imports the parts above it."""
