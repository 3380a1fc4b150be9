"""What two or more of cuelight's services need, a subpackage each."""
