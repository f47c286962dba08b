"""Fills in the values that the rows of one order share."""

import numpy as np

from shortlist.kernels.arrays import Bools, Doubles, Ints

MAX_CHECKOUT_SECONDS = 600.0


class Orders:
    """Groups rows by order. In `order_codes` and `user_codes`, -1 represents a blank id.

    The attribute `user_codes` has each blank replaced by the user of its order. An order id that
    several users share is invalid, and its rows are not changed.
    """

    def __init__(self, order_codes: Ints, user_codes: Ints) -> None:
        self._order_codes = order_codes
        self._order_count = int(order_codes.max(initial=-1)) + 2  # the last entry is for code -1
        min_user, max_user = self._compute_ranges(np.where(user_codes < 0, np.nan, user_codes))
        self._is_valid = min_user == max_user
        self._is_valid[-1] = False
        order_users = np.where(self._is_valid, max_user, -1).astype(np.int32)
        self.user_codes = np.where(user_codes < 0, order_users[order_codes], user_codes)

    def align_times(self, seconds: Doubles, type_codes: Ints | None) -> Doubles:
        """Return `seconds` with the order's first time for blanks and for rows of one checkout.

        Rows with different `type_codes`, such as a cart addition and a payment, keep their times.
        `type_codes` is None if the log has no event types.
        """
        first_times, last_times = self._compute_ranges(seconds)
        is_checkout = last_times - first_times <= MAX_CHECKOUT_SECONDS
        if type_codes is not None:
            is_checkout &= np.equal(*self._compute_ranges(type_codes.astype(np.float64)))
        codes = self._order_codes
        is_aligned = self._is_valid[codes] & (is_checkout[codes] | np.isnan(seconds))
        return np.where(is_aligned, first_times[codes], seconds)

    def fill_flags(self, flags: Bools, is_stated: Bools) -> Bools:
        """Return `flags` where `is_stated`, and elsewhere whether the order has a true flag."""
        order_flags = np.zeros(self._order_count, np.bool_)
        order_flags[self._order_codes[flags]] = True
        return np.where(is_stated, flags, (order_flags & self._is_valid)[self._order_codes])

    def _compute_ranges(self, values: Doubles) -> tuple[Doubles, Doubles]:
        """Return each order's minimum and maximum of `values`, ignoring NaN."""
        minima, maxima = np.full((2, self._order_count), np.nan)
        np.fmin.at(minima, self._order_codes, values)
        np.fmax.at(maxima, self._order_codes, values)
        return minima, maxima
