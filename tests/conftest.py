from hypothesis import Phase, settings

# The examples are seeds, which shrinking would not make any simpler.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, phases=[Phase.generate])
settings.load_profile("seeded")
