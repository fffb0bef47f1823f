//! Conversions to and from Burn's `TensorData`.

use burn_backend::{BoolStore, DType as BurnType, Element as _, TensorData};

use crate::{Buffer, DType, with_element};

/// A copy of `buffer` with the given shape.
pub fn to_tensor_data(buffer: &Buffer, shape: &[usize]) -> TensorData {
    with_element!(buffer.dtype(), T => {
        TensorData::new(buffer.as_slice::<T>().to_vec(), shape.to_vec())
    })
}

/// The elements and shape of `data`, or `None` if it is quantised.
pub fn from_tensor_data(data: &TensorData) -> Option<(Buffer, Vec<usize>)> {
    let buffer = match data.dtype {
        BurnType::Bool(BoolStore::U8) => Buffer::from_bytes(DType::Bool, data.as_bytes()),
        BurnType::Bool(BoolStore::U32) => {
            let words = data.as_bytes().chunks_exact(4);
            Buffer::from_slice(&words.map(|word| word != [0; 4]).collect::<Vec<_>>())
        }
        BurnType::Flex32 => Buffer::from_bytes(DType::F32, data.as_bytes()),
        other => {
            let matches = |dtype: &&DType| {
                !dtype.is_complex() && with_element!(**dtype, T => T::dtype() == other)
            };
            let dtype = DType::ALL.iter().find(matches)?;
            Buffer::from_bytes(*dtype, data.as_bytes())
        }
    };
    Some((buffer, data.shape.to_vec()))
}
