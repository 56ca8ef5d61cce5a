"""What a user can set. declaration.py says how a setting is declared."""
