//! Whether a second core is free, as told by whether using it saves time.

use std::time::{Duration, Instant};

/// What a try may lose before it is given up, which covers moving the helper to a free core.
const STAKE: Duration = Duration::from_millis(6);
/// Savings count up to this, so that a core which others begin to use is soon given back.
const MOST: Duration = Duration::from_millis(30);
const SHORTEST_REST: Duration = Duration::from_millis(25);
const LONGEST_REST: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) struct Credit {
    saved: Duration,
    resting_until: Option<Instant>,
    next_rest: Duration,
}

impl Credit {
    pub const NEW: Self = Self { saved: STAKE, resting_until: None, next_rest: SHORTEST_REST };

    pub fn allows(self, now: Instant) -> bool {
        self.resting_until.is_none_or(|until| now >= until)
    }

    /// After a try that began at `start`, `took` so long, and did what one core takes `alone` for.
    pub fn after(self, start: Instant, took: Duration, alone: Duration) -> Self {
        match (self.saved + alone).checked_sub(took) {
            Some(saved) if saved >= MOST => Self { saved: MOST, ..Self::NEW },
            Some(saved) => Self { saved, ..self },
            None => Self {
                saved: STAKE,
                resting_until: Some(start + took + self.next_rest),
                next_rest: LONGEST_REST.min(2 * self.next_rest),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a minute that goes to tries, if each takes `took` for a millisecond's work.
    fn share_tried(mut credit: Credit, took: Duration) -> (f64, Credit) {
        let start = Instant::now();
        let alone = Duration::from_millis(1);
        let mut now = start;
        let mut tried = Duration::ZERO;
        while now - start < Duration::from_secs(60) {
            if credit.allows(now) {
                credit = credit.after(now, took, alone);
                (now, tried) = (now + took, tried + took);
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
