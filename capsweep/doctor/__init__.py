"""`capsweep doctor`: what each node will train on, and by which path."""
