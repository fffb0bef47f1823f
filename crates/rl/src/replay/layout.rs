//! Where each field of a record lies, and what it means to the buffer.

use keyfold_array::{Array, DType, Tree, tree};

use super::config::FrameStack;
use super::fields::sealed::{Data, Form, Room};
use super::roles::{Ending, Flag};
use super::{Fields, FieldsMut, ReplayConfig, ReplayError};
use crate::frames::Stacking;

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// The size of one record's value.
    pub bytes: usize,
    /// Where the value starts in a row, or for a shared column in a successor.
    pub offset: usize,
    /// If the column mostly repeats the next row's observation, this is that observation's offset.
    pub shared_with: Option<usize>,
    /// If the column has stacked images, this is the index of the reel that holds their frames.
    pub reel: Option<usize>,
    /// Whether an n-step window takes this value from its last step.
    pub from_last: bool,
}

/// A record is one row, so that a random draw touches few cache lines.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub columns: Vec<Column>,
    pub row_bytes: usize,
    /// The size of the shared columns together.
    pub successor_bytes: usize,
    /// The layout of each reel's stacks.
    pub stackings: Vec<Stacking>,
    /// The offset of the field `reward`, if that is one `f32`.
    pub reward: Option<usize>,
    /// The fields that end episodes.
    pub flags: Vec<Flag>,
}

pub(super) fn mismatch<T>(problem: String) -> Result<T, ReplayError> {
    Err(ReplayError::Mismatch(problem))
}

/// The size of a frame's number.
pub(super) const NUMBER: usize = size_of::<u64>();

/// Which of `reels` has the frames of the images `name`. Their successors share that reel.
fn reel_of(
    reels: &mut Vec<(String, Stacking)>,
    name: &str,
    images: &Array,
    FrameStack { depth, axis }: FrameStack,
) -> Result<usize, ReplayError> {
    let own_axis =
        usize::try_from(axis).ok().or(images.ndim().checked_sub(axis.unsigned_abs() as usize));
    let Some(stacking) = own_axis.and_then(|axis| Stacking::new(images.shape(), 1, depth, axis))
    else {
        return mismatch(format!(
            "`{name}` is {:?}, whose axis {axis} does not hold {depth} frames; give `frame_stack` \
             their number and their axis",
            images.shape()
        ));
    };
    let reel = (name.trim_start_matches("next_").to_owned(), stacking);
    Ok(reels.iter().position(|other| *other == reel).unwrap_or_else(|| {
        reels.push(reel);
        reels.len() - 1
    }))
}

impl Layout {
    pub fn new(config: &ReplayConfig, example: &impl Tree) -> Result<Self, ReplayError> {
        let mut columns = Vec::new();
        let mut row_bytes = 0;
        let mut successor_bytes = 0;
        let mut reels = Vec::new();
        for (name, leaf) in tree::named_leaves(example) {
            let field = name.split('.').next().unwrap_or_default();
            let is_seen = matches!(field, "observation" | "next_observation");
            let stack = config
                .frame_stack
                .filter(|_| is_seen && leaf.dtype() == DType::U8 && leaf.ndim() > 2);
            let reel = stack.map(|stack| reel_of(&mut reels, &name, &leaf, stack)).transpose()?;
            let is_shared =
                config.observations_once && field == "next_observation" && reel.is_none();
            let bytes = leaf.size() * leaf.dtype().size();
            let end = if is_shared { &mut successor_bytes } else { &mut row_bytes };
            let from_last = name.starts_with("next_") || Ending::named(&name).is_some();
            let dtype = leaf.dtype();
            let shape = leaf.shape().to_vec();
            let shared_with = is_shared.then_some(0);
            columns.push(Column {
                name,
                dtype,
                shape,
                bytes,
                offset: *end,
                shared_with,
                reel,
                from_last,
            });
            *end += stack.map_or(bytes, |stack| stack.depth * NUMBER);
        }
        let stackings = reels.into_iter().map(|reel| reel.1).collect();
        let mut layout = Self {
            columns,
            row_bytes,
            successor_bytes,
            stackings,
            reward: None,
            flags: Vec::new(),
        };
        if layout.columns.is_empty() || layout.columns.iter().any(|column| column.bytes == 0) {
            return mismatch(format!(
                "a record needs fields, each with at least one element, not {}",
                layout.describe()
            ));
        }
        if config.frame_stack.is_some() && layout.stackings.is_empty() {
            return mismatch(format!(
                "`frame_stack` needs an `observation` with images, which are u8 with at least three \
                 axes, but the record is {}",
                layout.describe()
            ));
        }
        if config.observations_once {
            layout.pair_observations()?;
        }
        let is_reward =
            |it: &&Column| it.name == "reward" && (it.dtype, it.bytes) == (DType::F32, 4);
        layout.reward = layout.columns.iter().find(is_reward).map(|column| column.offset);
        layout.flags = layout.columns.iter().filter_map(Flag::of).collect();
        let needs_endings = config.discount().is_some()
            || config.trajectories.is_some()
            || config.sequences.is_some();
        let lacking = match () {
            () if config.n_step.is_some() && layout.reward.is_none() => "`reward` that is one f32",
            () if needs_endings && !layout.has(Ending::Terminated) => {
                "`terminated` that is one flag"
            }
            () => return Ok(layout),
        };
        mismatch(format!(
            "discounts and windows of steps need a field {lacking}, but the record is {}",
            layout.describe()
        ))
    }

    fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    fn pair_observations(&mut self) -> Result<(), ReplayError> {
        let partner = |next: &Column| {
            let own = self.column(next.name.strip_prefix("next_")?)?;
            (next.shared_with.is_some() && (own.dtype, &own.shape) == (next.dtype, &next.shape))
                .then_some(own.offset)
        };
        let partners: Vec<Option<usize>> = self.columns.iter().map(partner).collect();
        if !self
            .columns
            .iter()
            .any(|it| it.shared_with.is_some() || (it.reel.is_some() && it.from_last))
            || self
                .columns
                .iter()
                .zip(&partners)
                .any(|(column, partner)| column.shared_with.is_some() != partner.is_some())
        {
            return mismatch(format!(
                "`observations_once` needs fields `observation` and `next_observation` that are \
                 alike, but the record is {}",
                self.describe()
            ));
        }
        self.columns
            .iter_mut()
            .zip(partners)
            .for_each(|(column, partner)| column.shared_with = partner);
        Ok(())
    }

    /// `{ observation: f32[4], action: i32[] }`.
    pub fn describe(&self) -> String {
        let fields = self
            .columns
            .iter()
            .map(|column| format!("{}: {}{:?}", column.name, column.dtype, column.shape));
        format!("{{ {} }}", fields.collect::<Vec<_>>().join(", "))
    }

    /// How many records `fields` hold, going by the first.
    pub fn count<R>(&self, fields: &impl Fields<R>) -> usize {
        let mut count = None;
        fields.visit(|data| {
            let first = &self.columns[0];
            count.get_or_insert(
                data.bytes.len() / data.dtype.size() / (first.bytes / first.dtype.size()),
            );
        });
        count.unwrap_or(0)
    }

    /// Refuses anything except one record, or a batch of the given size.
    #[inline(always)]
    pub fn check<R>(
        &self,
        fields: &impl Fields<R>,
        batch: Option<usize>,
    ) -> Result<(), ReplayError> {
        let mut seen = 0;
        let mut problem = None;
        fields.visit(
            #[inline(always)]
            |data| {
                if let Some(column) =
                    self.columns.get(seen).filter(|column| !column.takes(data, batch))
                {
                    problem.get_or_insert_with(|| column.refusal(data, batch));
                }
                seen += 1;
            },
        );
        self.verdict(seen, problem)
    }

    /// Refuses anything except room for exactly `rows` records.
    pub fn check_room<R>(
        &self,
        targets: &mut impl FieldsMut<R>,
        rows: usize,
    ) -> Result<(), ReplayError> {
        let mut seen = 0;
        let mut problem = None;
        targets.visit(|room| {
            let data = match &room {
                Room::Bytes(dtype, bytes) => Data { dtype: *dtype, bytes, form: Form::Flat },
                Room::Bools(flags) => Data {
                    dtype: DType::Bool,
                    bytes: bytemuck::cast_slice(flags),
                    form: Form::Flat,
                },
            };
            if let Some(column) =
                self.columns.get(seen).filter(|column| !column.takes(data, Some(rows)))
            {
                problem.get_or_insert_with(|| column.refusal(data, Some(rows)));
            }
            seen += 1;
        });
        self.verdict(seen, problem)
    }

    #[inline(always)]
    fn verdict(&self, fields: usize, problem: Option<String>) -> Result<(), ReplayError> {
        if fields != self.columns.len() {
            return mismatch(format!(
                "there are {fields} fields, but the record is {}",
                self.describe()
            ));
        }
        problem.map_or(Ok(()), mismatch)
    }
}

impl Column {
    #[inline(always)]
    fn takes(&self, data: Data, batch: Option<usize>) -> bool {
        let rows = batch.unwrap_or(1);
        if data.dtype != self.dtype {
            return rows.saturating_mul(self.bytes) == 4 && self.narrowed(data).is_some();
        }
        match (data.form, batch) {
            (Form::Shaped(shape), Some(rows)) => shape.split_first() == Some((&rows, &self.shape)),
            (Form::Shaped(shape), None) => shape == self.shape,
            _ => data.bytes.len() == rows.saturating_mul(self.bytes),
        }
    }

    /// The 32-bit form of a lone `f64`, `usize` or `i64`, which is what literals and indices are.
    #[inline]
    pub fn narrowed(&self, data: Data) -> Option<[u8; 4]> {
        let word = data.bytes.try_into().ok().filter(|_| matches!(data.form, Form::Scalar))?;
        match (data.dtype, self.dtype) {
            (DType::F64, DType::F32) => Some((f64::from_ne_bytes(word) as f32).to_ne_bytes()),
            (DType::U64, DType::I32) => {
                i32::try_from(u64::from_ne_bytes(word)).ok().map(i32::to_ne_bytes)
            }
            (DType::I64, DType::I32) => {
                i32::try_from(i64::from_ne_bytes(word)).ok().map(i32::to_ne_bytes)
            }
            _ => None,
        }
    }

    #[cold]
    fn refusal(&self, data: Data, batch: Option<usize>) -> String {
        let found = match data.form {
            Form::Shaped(shape) => format!("{}{shape:?}", data.dtype),
            Form::Scalar => format!("one {}", data.dtype),
            _ => format!("{} values of {}", data.bytes.len() / data.dtype.size(), data.dtype),
        };
        format!(
            "`{}` is {found}, but must be {}{:?}",
            self.name,
            self.dtype,
            [batch.as_slice(), &self.shape].concat()
        )
    }
}
