"""One module for each protocol, named as for `-p`. The registry finds it by itself.

A module has its protocol in `PROTOCOL`, and may have a function `description()`. Detection imports
every module, so a description is built by that function and never on import.
"""
