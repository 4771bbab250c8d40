"""What was measured, as plain data, and the meters that gather it."""
