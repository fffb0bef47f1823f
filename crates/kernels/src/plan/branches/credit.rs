//! Decides whether a second core is free, by measuring whether using it saves time.

use std::time::{Duration, Instant};

/// The time that attempts may lose before they pause. It covers moving the worker to a free core.
const ALLOWED_LOSS: Duration = Duration::from_millis(6);
/// Savings are capped, so that a core which other programs begin to use is soon given back.
const MAX_SAVINGS: Duration = Duration::from_millis(30);
const SHORTEST_REST: Duration = Duration::from_millis(25);
const LONGEST_REST: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) struct Credit {
    saved: Duration,
    resting_until: Option<Instant>,
    next_rest: Duration,
}

impl Credit {
    pub const NEW: Self =
        Self { saved: ALLOWED_LOSS, resting_until: None, next_rest: SHORTEST_REST };

    pub fn allows(self, now: Instant) -> bool {
        self.resting_until.is_none_or(|until| now >= until)
    }

    /// The credit after an attempt that began at `start` and lasted `took`, for work that takes a
    /// single core `alone`.
    pub fn after(self, start: Instant, took: Duration, alone: Duration) -> Self {
        match (self.saved + alone).checked_sub(took) {
            Some(saved) if saved >= MAX_SAVINGS => Self { saved: MAX_SAVINGS, ..Self::NEW },
            Some(saved) => Self { saved, ..self },
            None => Self {
                saved: ALLOWED_LOSS,
                resting_until: Some(start + took + self.next_rest),
                next_rest: LONGEST_REST.min(2 * self.next_rest),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The fraction of a minute that is spent on attempts, if each needs `took` for a millisecond's
    /// work.
    fn share_tried(mut credit: Credit, took: Duration) -> (f64, Credit) {
        let start = Instant::now();
        let alone = Duration::from_millis(1);
        let mut now = start;
        let mut tried = Duration::ZERO;
        while now - start < Duration::from_secs(60) {
            if credit.allows(now) {
                credit = credit.after(now, took, alone);
                now += took;
                tried += took;
            } else {
                now += alone;
            }
        }
        (tried.div_duration_f64(now - start), credit)
    }

    #[test]
    fn a_free_core_is_kept_and_then_given_back_when_it_is_busy() {
        let (share, credit) = share_tried(Credit::NEW, Duration::from_micros(600));
        assert_eq!(share, 1.0);
        assert!(share_tried(credit, Duration::from_millis(2)).0 < 0.01);
    }
}
