//! How a read is divided, and what it means when a read panics. Neither needs a device.

use std::ops::Range;

use crate::runtime::Failure;

/// Some words of one of a read's parts.
#[derive(Debug, PartialEq)]
pub(crate) struct Piece {
    /// The part's position among the read's parts.
    pub part: usize,
    pub words: Range<usize>,
}

/// Divides `parts`, in order, into rounds of at most `round_words` each. No piece has more than
/// `piece_words`.
pub(crate) fn rounds(
    parts: impl IntoIterator<Item = Range<usize>>,
    piece_words: usize,
    round_words: usize,
) -> Vec<Vec<Piece>> {
    let mut rounds = Vec::new();
    let mut round = Vec::new();
    let mut room = round_words;
    for (part, mut rest) in parts.into_iter().enumerate() {
        while !rest.is_empty() {
            if room == 0 {
                rounds.push(std::mem::take(&mut round));
                room = round_words;
            }
            let len = rest.len().min(piece_words).min(room);
            round.push(Piece { part, words: rest.start..rest.start + len });
            rest.start += len;
            room -= len;
        }
    }
    // Even a read of nothing has a round, because its caller relies on it to wait for the queue.
    rounds.push(round);
    rounds
}

/// Why a read or a wait panicked with `message`.
///
/// CubeCL's own thread panics both on memory that could not be allocated and on a driver that has
/// failed, and hands us only `CallError` for either. `wait` tells them apart: it needs no memory,
/// and a failed driver fails it too. Any other message comes from the driver's answer to the read.
pub(crate) fn diagnose(message: &str, wait: impl FnOnce() -> Result<(), String>) -> Failure {
    if !message.contains("CallError") {
        return Failure::Driver(message.to_owned());
    }
    match wait() {
        Ok(()) => Failure::Memory,
        Err(cause) => Failure::Driver(format!(
            "it no longer answers, as after a watchdog's timeout or a hardware fault: {cause}"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_parts_share_a_round_and_a_large_one_is_divided() {
        let piece = |part, words| Piece { part, words };
        let expected = [
            vec![piece(0, 5..8), piece(2, 100..107)],
            vec![piece(2, 107..114), piece(2, 114..117)],
            vec![piece(2, 117..121), piece(3, 0..6)],
        ];
        assert_eq!(rounds([5..8, 9..9, 100..121, 0..6], 7, 10), expected);
    }

    #[test]
    fn a_panic_means_exhausted_memory_only_if_the_device_still_answers() {
        let panic = "called `Result::unwrap()` on an `Err` value: CallError";
        assert!(matches!(diagnose(panic, || Ok(())), Failure::Memory));
        let lost = diagnose(panic, || Err("CUDA_ERROR_LAUNCH_TIMEOUT".into()));
        assert!(matches!(lost, Failure::Driver(cause) if cause.ends_with("LAUNCH_TIMEOUT")));
        let unmapped = diagnose("Failed to map buffer", || Ok(()));
        assert!(matches!(unmapped, Failure::Driver(cause) if cause == "Failed to map buffer"));
    }
}
