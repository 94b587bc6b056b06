"""What an SSB link does. It carries SSB feeds only, and they travel on no other link."""
