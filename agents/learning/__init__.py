"""``marionette learn``: act in the real env, refit the model, and improve the policy in it."""
