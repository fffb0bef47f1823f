//! From chosen windows to a batch.

use std::hint::black_box;

use keyfold_array::{Array, Key, Tree, tree};
use keyfold_kernels::raise;

use super::fields::sealed::{Room, Targets};
use super::layout::{Column, mismatch};
use super::storage::{Place, with_copy};
use super::{Draws, FieldsMut, Handle, ReplayBuffer, ReplayError};
use crate::returns::NStepReturn;

/// A batch of `B` windows. Each array converts to Burn's `TensorData`, so
/// `Tensor::from_data(sample.batch.observation, &device)` works on any backend.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sample<R> {
    /// The records: every field is `[B, ...]`, or `[B, length, ...]` for trajectories.
    pub batch: R,
    /// `f32[B]`: what the value after each window counts for. It is 0 if the window terminated,
    /// and otherwise `gamma^steps`.
    ///
    /// A buffer that was given neither [`gamma`](super::ReplayConfig::gamma) nor
    /// [`n_step`](super::ReplayConfig::n_step) has no discounts. This is then the empty `f32[0]`, so
    /// that a target which uses it fails on its shape instead of being undiscounted.
    pub discounts: Array,
    /// `f32[B]`: the importance weights, which are 1 without priorities.
    pub weights: Array,
    /// For [`ReplayBuffer::update_priorities`].
    pub handles: Vec<Handle>,
}

impl<R: Tree> ReplayBuffer<R> {
    /// Draws `batch_size` windows. The same buffer and key give the same batch.
    #[track_caller]
    pub fn sample(&self, key: Key, batch_size: usize) -> Result<Sample<R>, ReplayError> {
        self.check_supply(batch_size)?;
        let rng = key.into_rng();
        self.read_arrays(batch_size, |draws| self.draw(rng, draws))
    }

    /// As [`Self::sample`], into the caller's memory. Each target has exactly the batch's size.
    ///
    /// ```
    /// # use keyfold_rl::{array::prelude::*, replay::*};
    /// let mut buffer = ReplayConfig::new(100).build(&(Array::zeros([2]), Array::from(0u8)))?;
    /// buffer.add(([1.0f32, 2.0], 7u8))?;
    /// let (mut points, mut labels, mut draws) = ([0f32; 4], [0u8; 2], Draws::new(2));
    /// buffer.sample_into(Key::new(0), (&mut points, &mut labels), &mut draws)?;
    /// assert_eq!((points, labels), ([1.0, 2.0, 1.0, 2.0], [7, 7]));
    /// # Ok::<(), ReplayError>(())
    /// ```
    #[track_caller]
    pub fn sample_into(
        &self,
        key: Key,
        mut targets: impl FieldsMut<R>,
        draws: &mut Draws,
    ) -> Result<(), ReplayError> {
        self.check_supply(draws.batch_size())?;
        self.storage.layout.check_room(&mut targets, self.rows_in(draws.batch_size()))?;
        self.draw(key.into_rng(), draws);
        self.read(&mut targets, draws);
        Ok(())
    }

    /// The windows that `handles` name, as a batch.
    pub fn get(&self, handles: &[Handle]) -> Result<Sample<R>, ReplayError> {
        self.check_own(handles)?;
        if let Some(at) = handles.iter().position(|&handle| self.place_of(handle).is_none()) {
            return mismatch(format!(
                "handle {at} names a window that is not in the buffer any more"
            ));
        }
        self.read_arrays(handles.len(), |draws| {
            draws.firsts.extend(handles.iter().filter_map(|&handle| self.place_of(handle)))
        })
    }

    /// The steps at `positions` as they were added, with fields of `[B, ...]`. Positions run from 0
    /// to [`Self::len`], oldest first, through one environment after another.
    ///
    /// ```
    /// # use keyfold_rl::{array::prelude::*, replay::*};
    /// let mut buffer = ReplayConfig::new(2).build(&Array::from(0))?;
    /// buffer.add_batch(&Array::from([5, 6, 7]))?;
    /// assert_eq!(buffer.steps(&[1, 0])?, Array::from([7, 6]));
    /// # Ok::<(), ReplayError>(())
    /// ```
    pub fn steps(&self, positions: &[usize]) -> Result<R, ReplayError> {
        let storage = &self.storage;
        let place = |&position: &usize| {
            let mut rest = position;
            for ring in 0..storage.rings.len() {
                let stored = storage.stored(ring);
                let written = storage.rings[ring].written;
                if rest < stored {
                    let step = written - (stored - rest) as u64;
                    return Ok(storage.find(ring, step).expect("it is stored"));
                }
                rest -= stored;
            }
            mismatch(format!("there is no step {position} among {}", self.len()))
        };
        let places: Vec<Place> = positions.iter().map(place).collect::<Result<_, _>>()?;
        Ok(self.records_at(&places, &[places.len()]))
    }

    /// The steps at `places` as they were added, with fields of `[...leading, ...]`.
    pub(super) fn records_at(&self, places: &[Place], leading: &[usize]) -> R {
        let storage = &self.storage;
        let field = |column: &Column| {
            Array::from_fill([leading, &column.shape[..]].concat(), column.dtype, |bytes| {
                for (&place, value) in places.iter().zip(bytes.chunks_exact_mut(column.bytes)) {
                    storage.read(column, place, value);
                }
            })
        };
        tree::with_leaves(
            &self.example,
            storage.layout.columns.iter().map(field).collect::<Vec<_>>(),
        )
    }

    fn rows_in(&self, batch_size: usize) -> usize {
        batch_size.saturating_mul(self.config.trajectories.unwrap_or(1))
    }

    /// Refuses a batch of `rows` records that arrays or the memory could not hold.
    pub(super) fn check_size(&self, rows: usize) -> Result<(), ReplayError> {
        let layout = &self.storage.layout;
        let record_bytes = layout.columns.iter().map(|column| column.bytes).sum();
        let is_an_array = |column: &Column| {
            rows.saturating_mul(column.bytes / column.dtype.size()) <= i32::MAX as usize
        };
        // A failed allocation of an array would end the process, so a large allocation is tried
        // first.
        let bytes = rows.saturating_mul(record_bytes);
        if !layout.columns.iter().all(is_an_array)
            || (bytes > 1 << 24 && Vec::<u8>::new().try_reserve(bytes).is_err())
        {
            return Err(ReplayError::OutOfMemory { count: rows, record_bytes });
        }
        Ok(())
    }

    pub(super) fn read_arrays(
        &self,
        batch_size: usize,
        choose: impl FnOnce(&mut Draws),
    ) -> Result<Sample<R>, ReplayError> {
        self.check_size(self.rows_in(batch_size))?;
        let layout = &self.storage.layout;
        let leading = [&[batch_size], self.config.trajectories.as_slice()].concat();
        let mut filled = NewArrays { columns: &layout.columns, leading, arrays: Vec::new() };
        let mut draws = Draws::new(batch_size);
        choose(&mut draws);
        self.read(&mut filled, &mut draws);

        let [discounts, weights] = [draws.discounts, draws.weights].map(Array::from);
        Ok(Sample {
            batch: tree::with_leaves(&self.example, filled.arrays),
            discounts,
            weights,
            handles: draws.handles,
        })
    }

    /// Fills checked `targets`, and the rest of `draws`, from `draws.firsts`.
    fn read(&self, targets: &mut impl FieldsMut<R>, draws: &mut Draws) {
        // Touching every row first lets their cache misses overlap. A prefetch may be dropped.
        let touch = |sum: u8, &first: &Place| {
            let row = self.storage.row(first);
            [0, 64, 128, 192].iter().fold(sum, |sum, &at| sum ^ row[at.min(row.len() - 1)])
        };
        black_box(draws.firsts.iter().fold(0, touch));
        draws.handles.clear();
        draws.handles.extend(draws.firsts.iter().map(|first| self.handle(first.ring, first.step)));
        self.weigh(draws);
        self.fold(draws);
        let mut columns = self.storage.layout.columns.iter();
        targets.visit(|room| {
            let column = columns.next().expect("the targets were checked");
            match room {
                Room::Bytes(_, bytes) if column.reel.is_some() => {
                    let mut stacks = bytes.chunks_exact_mut(column.bytes);
                    self.for_each_place(column, draws, |place| {
                        self.storage.read(column, place, stacks.next().expect("each has room"));
                    });
                }
                Room::Bytes(_, bytes) => {
                    with_copy!(column.bytes, copy => self.read_column(column, draws, bytes, copy))
                }
                Room::Bools(flags) => self.read_column(column, draws, flags, |to, from| {
                    to.iter_mut().zip(from).for_each(|(flag, &byte)| *flag = byte != 0);
                }),
            }
        });
    }

    fn read_column<T>(
        &self,
        column: &Column,
        draws: &Draws,
        target: &mut [T],
        copy: impl Fn(&mut [T], &[u8]),
    ) {
        let mut values = target.chunks_exact_mut(column.bytes);
        if self.config.n_step.is_some() && column.name == "reward" {
            let sums = draws.rewards.iter().zip(values);
            return sums.for_each(|(sum, value)| copy(value, &sum.to_ne_bytes()));
        }
        self.for_each_place(column, draws, |place| {
            copy(values.next().expect("each has room"), self.storage.value(column, place));
        });
    }

    /// Visits, in order, the steps from which a batch takes its `column`.
    #[inline(always)]
    fn for_each_place(&self, column: &Column, draws: &Draws, mut visit: impl FnMut(Place)) {
        let Some(length) = self.config.trajectories else {
            let places = if column.from_last { &draws.lasts } else { &draws.firsts };
            return places.iter().copied().for_each(visit);
        };
        for &first in &draws.firsts {
            let steps =
                std::iter::successors(Some(first), |&place| Some(self.storage.after(place)));
            steps.take(length).for_each(&mut visit);
        }
    }

    /// Walks each window to its last step, summing its rewards on the way.
    fn fold(&self, Draws { firsts, lasts, rewards, discounts, lacks_gamma, .. }: &mut Draws) {
        let storage = &self.storage;
        let window = self.config.window();
        *lacks_gamma = self.gamma().is_none();
        let gamma = self.gamma().unwrap_or(1.0);
        let reward = |place: Place| match storage
            .layout
            .reward
            .and_then(|at| storage.row(place)[at..].first_chunk())
        {
            Some(&bytes) => f64::from(f32::from_ne_bytes(bytes)),
            None => 0.0,
        };
        lasts.clear();
        rewards.clear();
        discounts.clear();
        for &first in &*firsts {
            let mut last = first;
            let mut n_step = NStepReturn::new(reward(first), gamma);
            for _ in 1..window {
                if storage.ends_episode(last) {
                    break;
                }
                last = storage.after(last);
                n_step = n_step.extended(reward(last), gamma);
            }
            lasts.push(last);
            rewards.push(n_step.sum as f32);
            if !*lacks_gamma {
                discounts.push(if storage.terminates(last) { 0.0 } else { n_step.discount as f32 });
            }
        }
    }

    /// The weights are `(N P)^-beta` over its largest value. In that ratio only the masses remain.
    pub(super) fn weigh(&self, Draws { firsts, weights, .. }: &mut Draws) {
        weights.clear();
        let (Some(tree), Some(exponents)) = (&self.tree, self.config.exponents) else {
            return weights.resize(firsts.len(), 1.0);
        };
        weights.extend(firsts.iter().map(|first| tree.masses()[first.slot]));
        let in_batch =
            || weights.iter().copied().filter(|&mass| mass > 0.0).fold(f32::INFINITY, f32::min);
        let least = tree.minimum().unwrap_or_else(in_batch);
        weights.iter_mut().for_each(|mass| *mass = (least / mass.abs()).min(1.0));
        raise(weights, exponents.beta as f32);
    }
}

/// Makes an array for each field as it is read.
struct NewArrays<'a> {
    columns: &'a [Column],
    leading: Vec<usize>,
    arrays: Vec<Array>,
}

impl<R> Targets<R> for NewArrays<'_> {
    fn visit(&mut self, mut visit: impl FnMut(Room)) {
        let array = |&Column { dtype, ref shape, .. }: &Column| {
            Array::from_fill([&self.leading[..], shape].concat(), dtype, |bytes| {
                visit(Room::Bytes(dtype, bytes))
            })
        };
        self.arrays = self.columns.iter().map(array).collect();
    }
}
