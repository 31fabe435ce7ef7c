"""The switch, which sends calls of statsmodels' names to linmod.

`patches` puts a front before each covered constructor and function. Those return a `Proxy` for linmod's
object, which remembers the calls that made it, and repeats them on statsmodels for what is not supported.
"""
