//! The structure of a Python tree: its containers, without its leaves.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyTuple};
use rustc_hash::FxHasher;
use smallvec::SmallVec;

use super::Value;
use super::errors::type_error;
use crate::errors::value_error;

type Object<'py> = Bound<'py, PyAny>;
type Children<'py> = SmallVec<[Object<'py>; 8]>;
type IsLeaf<'a, 'py> = &'a dyn Fn(&Object<'py>) -> PyResult<bool>;

/// Containers nest at most this deep, which stops a list that contains itself.
const MOST_DEPTH: usize = 200;

/// Room for this many nodes spares most calls of a compiled function a second allocation.
const USUAL_NODES: usize = 24;

enum Node {
    Leaf,
    None,
    Tuple(usize),
    List(usize),
    /// The keys, which are sorted as in JAX.
    Dict(Vec<Py<PyAny>>),
    /// A named tuple, a dataclass or a registered class.
    Class {
        /// The class's `Rules`, from `keyfold/array/_nodes.py`.
        rules: Py<PyAny>,
        /// What the instance holds besides its children.
        extra: Py<PyAny>,
        len: usize,
    },
}

impl Node {
    /// The node at the top of `value`, and its children.
    #[inline]
    fn open<'py>(value: &Object<'py>) -> PyResult<(Self, Children<'py>)> {
        Ok(if value.is_exact_instance_of::<Value>() {
            (Self::Leaf, Children::new())
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            (Self::Tuple(tuple.len()), tuple.iter().collect())
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            (Self::List(list.len()), list.iter().collect())
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            let keys = dict.keys();
            keys.sort().map_err(|_| {
                type_error(format!("the keys of a tree's dictionary must be sortable, not {keys}"))
            })?;
            let children = keys.iter().map(|key| value.get_item(key)).collect::<PyResult<_>>()?;
            (Self::Dict(keys.iter().map(Bound::unbind).collect()), children)
        } else if value.is_none() {
            (Self::None, Children::new())
        } else {
            return Self::open_instance(value);
        })
    }

    fn open_instance<'py>(value: &Object<'py>) -> PyResult<(Self, Children<'py>)> {
        static RULES: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = value.py();
        let rules =
            RULES.import(py, "keyfold.array._nodes", "RULES")?.get_item(value.get_type())?;
        if rules.is_none() {
            return Ok((Self::Leaf, Children::new()));
        }
        let (children, extra): (Object, Py<PyAny>) =
            rules.getattr(intern!(py, "flatten"))?.call1((value,))?.extract()?;
        let children: Children = children.try_iter()?.collect::<PyResult<_>>()?;
        Ok((Self::Class { rules: rules.unbind(), extra, len: children.len() }, children))
    }

    /// The container with these `children`. The node must not be a leaf.
    #[inline]
    fn close<'py>(&self, py: Python<'py>, children: Children<'py>) -> PyResult<Object<'py>> {
        Ok(match self {
            Self::Leaf | Self::None => py.None().into_bound(py),
            Self::Tuple(_) => PyTuple::new(py, children)?.into_any(),
            Self::List(_) => PyList::new(py, children)?.into_any(),
            Self::Dict(keys) => {
                let dict = PyDict::new(py);
                keys.iter().zip(children).try_for_each(|(key, child)| dict.set_item(key, child))?;
                dict.into_any()
            }
            Self::Class { rules, extra, .. } => {
                let unflatten = rules.bind(py).getattr(intern!(py, "unflatten"))?;
                unflatten.call1((extra, PyTuple::new(py, children)?))?
            }
        })
    }

    fn len(&self) -> usize {
        match self {
            Self::Leaf | Self::None => 0,
            Self::Tuple(len) | Self::List(len) | Self::Class { len, .. } => *len,
            Self::Dict(keys) => keys.len(),
        }
    }

    fn equals(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        let same = |ours: &Py<PyAny>, theirs| Ok(ours.is(theirs) || ours.bind(py).eq(theirs)?);
        match (self, other) {
            _ if self.len() != other.len() => Ok(false),
            (Self::Dict(ours), Self::Dict(theirs)) => {
                let mut pairs = ours.iter().zip(theirs);
                pairs.try_fold(true, |all, (ours, theirs)| Ok(all && same(ours, theirs)?))
            }
            (Self::Class { rules, extra, .. }, Self::Class { rules: by, extra: theirs, .. }) => {
                if rules.is(by) {
                    same(extra, theirs)
                } else {
                    Ok(false)
                }
            }
            _ => Ok(std::mem::discriminant(self) == std::mem::discriminant(other)),
        }
    }

    /// The keys, fields or positions of the children.
    fn names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let names = match self {
            Self::Dict(keys) => Some(keys.iter().map(Py::to_string).collect()),
            Self::Class { rules, extra, .. } => {
                rules.call_method1(py, "names", (extra,))?.extract(py)?
            }
            _ => None,
        };
        Ok(names.unwrap_or_else(|| (0..self.len()).map(|index| index.to_string()).collect()))
    }
}

/// The nodes of a tree, each before its children.
pub struct Structure(Vec<Node>);

impl Structure {
    /// The structure of `tree`, and its leaves in order.
    #[inline]
    pub fn flatten<'py>(
        tree: &Object<'py>,
        is_leaf: Option<IsLeaf<'_, 'py>>,
    ) -> PyResult<(Self, Vec<Object<'py>>)> {
        let mut structure = Self(Vec::with_capacity(USUAL_NODES));
        let mut leaves = Vec::with_capacity(USUAL_NODES);
        structure.add(tree, 0, is_leaf, &mut leaves)?;
        Ok((structure, leaves))
    }

    fn add<'py>(
        &mut self,
        tree: &Object<'py>,
        depth: usize,
        is_leaf: Option<IsLeaf<'_, 'py>>,
        leaves: &mut Vec<Object<'py>>,
    ) -> PyResult<()> {
        if depth == MOST_DEPTH {
            return Err(value_error(format!(
                "the tree is more than {MOST_DEPTH} containers deep; does it contain itself?"
            )));
        }
        let (node, children) = match is_leaf {
            Some(is_leaf) if is_leaf(tree)? => (Node::Leaf, Children::new()),
            _ => Node::open(tree)?,
        };
        if matches!(node, Node::Leaf) {
            leaves.push(tree.clone());
        }
        self.0.push(node);
        children.iter().try_for_each(|child| self.add(child, depth + 1, is_leaf, leaves))
    }

    pub fn leaf_count(&self) -> usize {
        self.0.iter().filter(|node| matches!(node, Node::Leaf)).count()
    }

    /// The tree whose leaves are what `leaf` gives for 0, 1 and so on.
    pub fn build<'py>(
        &self,
        py: Python<'py>,
        mut leaf: impl FnMut(usize) -> PyResult<Object<'py>>,
    ) -> PyResult<Object<'py>> {
        fn next<'py>(
            py: Python<'py>,
            nodes: &mut std::slice::Iter<'_, Node>,
            leaf: &mut dyn FnMut() -> PyResult<Object<'py>>,
        ) -> PyResult<Object<'py>> {
            let node = nodes.next().expect("each child has a node");
            if matches!(node, Node::Leaf) {
                return leaf();
            }
            let mut children = Children::with_capacity(node.len());
            for _ in 0..node.len() {
                children.push(next(py, nodes, leaf)?);
            }
            node.close(py, children)
        }
        let mut count = 0;
        next(py, &mut self.0.iter(), &mut || {
            count += 1;
            leaf(count - 1)
        })
    }

    /// The parts of `tree` that are in the places of this structure's leaves.
    pub fn parts_of<'py>(&self, tree: &Object<'py>) -> PyResult<Vec<Object<'py>>> {
        let py = tree.py();
        let mut parts = Vec::new();
        let mut pending = vec![tree.clone()];
        for node in &self.0 {
            let part = pending.pop().expect("there is a part for each node");
            if matches!(node, Node::Leaf) {
                parts.push(part);
                continue;
            }
            let (theirs, children) = Node::open(&part)?;
            if !node.equals(py, &theirs)? {
                return Err(value_error(format!(
                    "the trees differ in structure or in a static field: {} and {}",
                    self.describe(py)?,
                    Self::flatten(tree, None)?.0.describe(py)?
                )));
            }
            pending.extend(children.into_iter().rev());
        }
        Ok(parts)
    }

    /// The path of each leaf, as in `layers.0.weight`.
    pub fn paths(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let mut paths = Vec::new();
        let mut pending = vec![String::new()];
        for node in &self.0 {
            let path = pending.pop().expect("there is a path for each node");
            let dot = if path.is_empty() { "" } else { "." };
            pending.extend(node.names(py)?.iter().rev().map(|name| format!("{path}{dot}{name}")));
            paths.extend(matches!(node, Node::Leaf).then_some(path));
        }
        Ok(paths)
    }

    #[inline]
    pub fn equals(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        let mut pairs = self.0.iter().zip(&other.0);
        let is_as_long = self.0.len() == other.0.len();
        pairs.try_fold(is_as_long, |all, (ours, theirs)| Ok(all && ours.equals(py, theirs)?))
    }

    /// The tree with a star for each leaf, as in `{'a': *, 'b': (*, None)}`.
    pub fn describe(&self, py: Python<'_>) -> PyResult<String> {
        let mut texts: Vec<String> = Vec::new();
        for node in self.0.iter().rev() {
            let mut parts = texts.split_off(texts.len() - node.len());
            parts.reverse();
            texts.push(match node {
                Node::Leaf => "*".into(),
                Node::None => "None".into(),
                Node::Tuple(1) => format!("({},)", parts[0]),
                Node::Tuple(_) => format!("({})", parts.join(", ")),
                Node::List(_) => format!("[{}]", parts.join(", ")),
                Node::Dict(keys) => {
                    let item = |(key, part): (&Py<PyAny>, _)| format!("{:?}: {part}", key.bind(py));
                    format!("{{{}}}", Vec::from_iter(keys.iter().zip(parts).map(item)).join(", "))
                }
                Node::Class { rules, extra, .. } => {
                    let name = rules.bind(py).getattr("name")?;
                    parts.extend(extra.is_truthy(py)?.then(|| format!("static={extra}")));
                    format!("{name}({})", parts.join(", "))
                }
            });
        }
        Ok(texts.concat())
    }
}

/// The hash covers the kinds and lengths of the nodes, and so needs no Python code.
impl Hash for Structure {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.iter().for_each(|node| (std::mem::discriminant(node), node.len()).hash(state));
    }
}

/// The structure of a tree, from `tree.flatten` or `tree.structure`.
#[pyclass(frozen, name = "PyTreeDef", module = "keyfold.array.tree_util")]
pub struct TreeDef(Arc<Structure>);

#[pymethods]
impl TreeDef {
    /// The number of leaves.
    #[getter]
    fn num_leaves(&self) -> usize {
        self.0.leaf_count()
    }

    /// The tree of this structure with these `leaves`.
    fn unflatten<'py>(&self, leaves: &Object<'py>) -> PyResult<Object<'py>> {
        let given: Vec<Object> = leaves.try_iter()?.collect::<PyResult<_>>()?;
        if given.len() != self.num_leaves() {
            return Err(value_error(format!(
                "the structure {} has {} leaves, but {} were given",
                self.0.describe(leaves.py())?,
                self.num_leaves(),
                given.len()
            )));
        }
        self.0.build(leaves.py(), |index| Ok(given[index].clone()))
    }

    /// The parts of `tree` that are in the places of this structure's leaves.
    fn flatten_up_to<'py>(&self, tree: &Object<'py>) -> PyResult<Vec<Object<'py>>> {
        self.0.parts_of(tree)
    }

    fn __eq__(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        self.0.equals(py, &other.0)
    }

    fn __hash__(&self) -> u64 {
        let mut hasher = FxHasher::default();
        self.0.hash(&mut hasher);
        hasher.finish()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("PyTreeDef({})", self.0.describe(py)?))
    }
}

/// The leaves of `tree` and its structure. `is_leaf` may say that a container counts as a leaf.
#[pyfunction]
#[pyo3(signature = (tree, is_leaf = None))]
fn flatten<'py>(
    tree: &Object<'py>,
    is_leaf: Option<Object<'py>>,
) -> PyResult<(Vec<Object<'py>>, TreeDef)> {
    let is_leaf = is_leaf.map(|test| move |part: &Object<'py>| test.call1((part,))?.is_truthy());
    let (structure, leaves) = Structure::flatten(tree, is_leaf.as_ref().map(|test| test as _))?;
    Ok((leaves, TreeDef(structure.into())))
}

export!(flatten);
