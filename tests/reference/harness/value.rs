//! A case's JSON, with its arrays decoded.

use std::collections::BTreeMap;
use std::ops;

use keyfold::array::tree::Path;
use keyfold::array::{Array, Complex, DType, Operand, Tree};
use serde_json::Value as Json;

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(String),
    Array(Array),
    /// An array that decides a shape, and so cannot be an argument of compiled code.
    Mask(Array),
    List(Vec<Value>),
    Map(BTreeMap<String, Value>),
}

pub fn dtype_named(name: &str) -> DType {
    let short = name.replace("uint", "u").replace("int", "i").replace("float", "f");
    *DType::ALL.iter().find(|dtype| dtype.to_string() == short).unwrap()
}

pub fn float(json: &Json) -> f64 {
    json.as_f64()
        .or(json.as_bool().map(f64::from))
        .unwrap_or_else(|| json.as_str().unwrap().parse().unwrap())
}

/// The flat `data` as an array of `dtype`.
pub fn elements(data: &Json, dtype: DType) -> Array {
    let data = data.as_array().unwrap().iter();
    match dtype {
        _ if dtype.is_complex() => {
            let pairs = data.map(|pair| Complex::new(float(&pair[0]), float(&pair[1])));
            Array::from_nested_as(pairs.collect::<Vec<_>>(), dtype)
        }
        DType::U64 => Array::from(data.map(|x| x.as_u64().unwrap()).collect::<Vec<_>>()),
        DType::I64 => Array::from(data.map(|x| x.as_i64().unwrap()).collect::<Vec<_>>()),
        _ => Array::from_nested_as(data.map(float).collect::<Vec<_>>(), dtype),
    }
}

impl Value {
    pub fn call(case: &Json) -> Self {
        let recording = (case["op"] == "episode").then_some("expect");
        Self::map(
            ["op", "args", "kwargs"]
                .into_iter()
                .chain(recording)
                .map(|key| (key, Self::decode(&case[key], false))),
        )
    }

    fn decode(json: &Json, in_index: bool) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(*value),
            Json::Number(number) => {
                number.as_i128().map_or_else(|| Self::Float(float(json)), Self::Integer)
            }
            Json::String(text) if ["nan", "inf", "-inf"].contains(&text.as_str()) => {
                Self::Float(float(json))
            }
            Json::String(text) => Self::Text(text.clone()),
            Json::Array(items) => {
                Self::List(items.iter().map(|item| Self::decode(item, in_index)).collect())
            }
            Json::Object(fields) if fields.contains_key("data") && fields.contains_key("dtype") => {
                let dtype = dtype_named(json["dtype"].as_str().unwrap());
                let array = elements(&json["data"], dtype)
                    .reshape(Self::decode(&json["shape"], false).lengths());
                if in_index && dtype == DType::Bool {
                    Self::Mask(array)
                } else {
                    Self::Array(array)
                }
            }
            Json::Object(fields) => Self::Map(
                fields
                    .iter()
                    .map(|(key, value)| (key.clone(), Self::decode(value, key == "index")))
                    .collect(),
            ),
        }
    }

    pub fn map<'a, V: Into<Self>>(entries: impl IntoIterator<Item = (&'a str, V)>) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect())
    }

    pub fn given(&self) -> Option<&Self> {
        (!matches!(self, Self::Null)).then_some(self)
    }

    pub fn text(&self) -> &str {
        let Self::Text(text) = self else { unreachable!("{self:?} is no text") };
        text
    }

    pub fn list(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { std::slice::from_ref(self) }
    }

    pub fn flag(&self) -> bool {
        matches!(self, Self::Bool(true))
    }

    /// Panics where Rust's types would refuse the call, as for a negative length.
    pub fn integer<T: TryFrom<i128>>(&self) -> T {
        let Self::Integer(value) = self else { unreachable!("{self:?} is no integer") };
        T::try_from(*value).unwrap_or_else(|_| panic!("{}", super::errors::UNCALLABLE))
    }

    pub fn integers<T: TryFrom<i128>>(&self) -> Vec<T> {
        self.list().iter().map(Self::integer).collect()
    }

    pub fn lengths(&self) -> Vec<usize> {
        self.integers()
    }

    pub fn axis_or(&self, default: i64) -> i64 {
        self.given().map_or(default, Self::integer)
    }

    pub fn number(&self) -> f64 {
        if let Self::Float(value) = self { *value } else { self.integer::<i64>() as f64 }
    }

    pub fn dtype(&self) -> Option<DType> {
        self.given().map(|name| dtype_named(name.text()))
    }

    pub fn operand(&self) -> Operand {
        match self {
            Self::Bool(value) => (*value).into(),
            Self::Integer(_) => self.integer::<i64>().into(),
            Self::Float(value) => (*value).into(),
            Self::Array(array) | Self::Mask(array) => array.into(),
            other => unreachable!("{other:?} is no operand"),
        }
    }

    pub fn array(&self) -> Array {
        if let Self::Array(array) = self { array.clone() } else { Array::full([], self.operand()) }
    }

    pub fn arrays(&self) -> Vec<Array> {
        self.list().iter().map(Self::array).collect()
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}

impl<V: Into<Value>> From<Vec<V>> for Value {
    fn from(items: Vec<V>) -> Self {
        Self::List(items.into_iter().map(V::into).collect())
    }
}

impl ops::Index<&str> for Value {
    type Output = Self;

    fn index(&self, key: &str) -> &Self {
        let Self::Map(entries) = self else { return &Self::Null };
        entries.get(key).unwrap_or(&Self::Null)
    }
}

impl Tree for Value {
    fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
        match self {
            Self::Array(array) => visit(path, array),
            Self::List(items) => items.visit_leaves(path, visit),
            Self::Map(entries) => entries.visit_leaves(path, visit),
            _ => {}
        }
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self {
        match self {
            Self::Array(array) => Self::Array(map(array)),
            Self::List(items) => Self::List(items.map_leaves(map)),
            Self::Map(entries) => Self::Map(entries.map_leaves(map)),
            other => other.clone(),
        }
    }

    /// Each case is compiled on its own, so no two need to be told apart.
    fn same_structure(&self, _: &Self) -> bool {
        false
    }
}
