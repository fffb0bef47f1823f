//! Gives every result its memory: an output, a dead input or a reused part of the arena.

use std::ops::Range;

use super::frame::LINE;
use super::{Extent, Home, Port};
use crate::view::Slot;

/// The memory that one step touches.
#[derive(Clone, Debug, Default)]
pub(crate) struct Usage {
    pub reads: Vec<Slot>,
    pub writes: Vec<Slot>,
    /// Pairs of a slot read and a slot written, of one size, that may be the same memory.
    pub in_place: Vec<(Slot, Slot)>,
    /// Whether the step has nothing to do if its pair is the same memory.
    pub is_plain_copy: bool,
    /// Whether the step writes only a part of its result, and other steps write the rest.
    pub is_partial: bool,
}

pub(super) struct Placement<'a> {
    extents: &'a [Extent],
    homes: Vec<Option<Home>>,
    usages: &'a [Usage],
    /// The step that first writes each slot.
    born: Vec<usize>,
    /// The step that last touches each slot, if any does.
    dies: Vec<Option<usize>>,
}

impl<'a> Placement<'a> {
    pub fn new(
        extents: &'a [Extent],
        homes: Vec<Option<Home>>,
        usages: &'a [Usage],
        outputs: &[Slot],
    ) -> Self {
        let mut born = vec![usize::MAX; homes.len()];
        let mut dies = vec![None; homes.len()];
        for (step, usage) in usages.iter().enumerate() {
            usage.writes.iter().for_each(|slot| born[slot.0] = born[slot.0].min(step));
            usage.reads.iter().chain(&usage.writes).for_each(|slot| dies[slot.0] = Some(step));
        }
        outputs.iter().for_each(|slot| dies[slot.0] = Some(usize::MAX));
        Self { extents, homes, usages, born, dies }
    }

    /// Whether `new` may be written to the memory of `old`.
    pub fn can_replace(&self, old: Slot, new: Slot) -> bool {
        let born = self.born[new.0];
        self.dies[old.0].is_none_or(|dies| {
            dies < born || (dies == born && self.usages[born].in_place.contains(&(old, new)))
        })
    }

    /// The slot that `slot` starts as a plain copy of, if nothing needs the original afterwards.
    fn copied_from(&self, slot: Slot) -> Option<Slot> {
        let usage = &self.usages[self.born[slot.0]];
        let source = usage.is_plain_copy.then(|| usage.reads[0])?;
        self.can_replace(source, slot).then_some(source)
    }

    /// Places the outputs, and returns for each output an input whose memory it may take.
    pub fn place_outputs(
        &mut self,
        inputs: &[Slot],
        outputs: &[Slot],
        carries: usize,
    ) -> Vec<Option<usize>> {
        // A result that is only copied to an output starts out in the output's memory, so that a
        // series of updates to one array never moves it.
        let mut starts = Vec::new();
        for (index, &output) in outputs.iter().enumerate() {
            let is_carry = index < carries;
            let port = if is_carry { Port::Input(index) } else { Port::Output(index) };
            let mut start = output;
            self.homes[start.0] = Some(Home::Port(port));
            while let Some(source) = self.copied_from(start)
                && self.homes[source.0].is_none()
                && (!is_carry || self.can_replace(inputs[index], source))
            {
                start = source;
                self.homes[start.0] = Some(Home::Port(port));
            }
            starts.push(start);
        }

        // An input that is free stays free, so serving the earliest output first serves the most.
        let mut order: Vec<usize> = (carries..outputs.len()).collect();
        order.sort_by_key(|&index| (self.born[starts[index].0], starts[index].0));
        let mut free: Vec<usize> = (carries..inputs.len()).collect();
        let mut donors = vec![None; outputs.len()];
        for index in order {
            let start = starts[index];
            let suits = |input: Slot| {
                self.extents[input.0] == self.extents[start.0] && self.can_replace(input, start)
            };
            // The input that died last is likeliest to be cached. For a copy, it is the source.
            let best = (0..free.len()).filter(|&at| suits(inputs[free[at]]));
            let best = best.max_by_key(|&at| self.dies[inputs[free[at]].0]);
            donors[index] = best.map(|at| free.swap_remove(at));
            if donors[index].is_none() {
                self.start_earlier(start);
            }
        }
        donors
    }

    /// Moves a series of in-place results that ends in an output into that output's memory.
    fn start_earlier(&mut self, mut slot: Slot) {
        while let Some(&(source, _)) =
            self.usages[self.born[slot.0]].in_place.iter().find(|&&(source, target)| {
                target == slot && self.homes[source.0].is_none() && self.can_replace(source, slot)
            })
        {
            self.homes[source.0] = self.homes[slot.0].clone();
            slot = source;
        }
    }

    /// Places all other results in the arena, after the scratch memory and the first `taken` bytes.
    /// Returns every slot's home, and the arena's size.
    pub fn place_the_rest(mut self, taken: usize) -> (Vec<Home>, usize) {
        let padded = |slot: Slot| self.extents[slot.0].bytes().next_multiple_of(LINE);
        // The live results, sorted by address.
        let mut live: Vec<(Slot, Range<usize>)> = Vec::new();
        let first = taken.max(padded(Slot::SCRATCH));
        let mut size = first;
        for (step, usage) in self.usages.iter().enumerate() {
            for &slot in &usage.writes {
                if self.homes[slot.0].is_some() {
                    continue;
                }
                let replaces = |old: Slot| {
                    usage.in_place.contains(&(old, slot)) && self.dies[old.0] == Some(step)
                };
                let at = live.iter().position(|(old, _)| replaces(*old)).unwrap_or_else(|| {
                    let mut start = first;
                    let mut at = 0;
                    while at < live.len() && live[at].1.start < start + padded(slot) {
                        start = live[at].1.end;
                        at += 1;
                    }
                    live.insert(at, (slot, start..start + padded(slot)));
                    at
                });
                live[at].0 = slot;
                self.homes[slot.0] = Some(Home::Arena(live[at].1.start));
                size = size.max(live[at].1.end);
            }
            live.retain(|(slot, _)| self.dies[slot.0] > Some(step));
        }
        let homes = self.homes.into_iter().map(|home| home.expect("every result is written"));
        let is_checked = cfg!(debug_assertions) && std::env::var_os("KEYFOLD_APART").is_some();
        let homes = homes.enumerate().map(|(slot, home)| match home {
            Home::Arena(offset) if is_checked => Home::Apart(offset, padded(Slot(slot))),
            home => home,
        });
        (homes.collect(), size)
    }
}
