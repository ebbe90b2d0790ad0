"""The units of x86 processors, which PoCL's compiler reaches."""
