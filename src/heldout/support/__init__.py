"""What every layer needs: errors, optional imports, progress and safe writing."""
