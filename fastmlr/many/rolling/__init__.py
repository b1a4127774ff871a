"""Models on a moving window."""

from fastmlr.many.rolling.fitting import rolling as rolling
