"""What `backtalk build` puts between a build and its compilers. ../compiler.py has C's."""
