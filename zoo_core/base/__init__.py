"""What every layer needs: errors, messages, progress, files, random numbers and the machine."""
