"""How many shapes a running program compiles. The first is compiled at once."""

# A later shape is compiled when it has been met this many times,
OFTEN = 10
# until one function has compiled this many.
MOST_SHAPES = 8
# Where sizes keep changing, the hook also compiles up to this many buckets, each when it is met as often.
MOST_BUCKETS = 24
# No more rare shapes than this are counted, so that they cannot fill the memory.
MOST_COUNTED = 4096
