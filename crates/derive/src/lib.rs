//! `#[derive(Tree)]`. Use it through `keyfold-array`, where it is documented.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Field, LitStr, Member, Path, parse_macro_input, parse_quote};

/// Implements `Tree` for a struct.
#[proc_macro_derive(Tree, attributes(tree))]
pub fn derive_tree(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(mut input: DeriveInput) -> syn::Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(&input.ident, "only a struct can derive `Tree`"));
    };
    let library = library();
    let is_generic = input.generics.type_params().next().is_some();
    let mut visits = Vec::new();
    let mut maps = Vec::new();
    let mut comparisons = Vec::new();
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let ty = &field.ty;
        let role = Role::of(field)?;
        let bound = if let Role::Static = role {
            maps.push(quote!(#member: ::core::clone::Clone::clone(&self.#member)));
            comparisons.push(quote!(self.#member == other.#member));
            quote!(::core::clone::Clone + ::core::cmp::PartialEq)
        } else {
            let child = match (role, &member) {
                (Role::Flattened, _) => quote!(*path),
                (Role::Renamed(name), _) => quote!(path.field(#name)),
                (_, Member::Named(name)) => {
                    let name = syn::ext::IdentExt::unraw(name).to_string();
                    quote!(path.field(#name))
                }
                (_, Member::Unnamed(index)) => quote!(path.index(#index)),
            };
            visits.push(
                quote!(<#ty as #library::Tree>::visit_leaves(&self.#member, &#child, visit);),
            );
            maps.push(quote!(#member: <#ty as #library::Tree>::map_leaves(&self.#member, map)));
            comparisons.push(
                quote!(<#ty as #library::Tree>::same_structure(&self.#member, &other.#member)),
            );
            quote!(#library::Tree)
        };
        if is_generic {
            input.generics.make_where_clause().predicates.push(parse_quote!(#ty: #bound));
        }
    }

    let name = &input.ident;
    let (impl_generics, type_generics, where_clause) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        #[allow(unused_variables)]
        impl #impl_generics #library::Tree for #name #type_generics #where_clause {
            fn visit_leaves(
                &self,
                path: &#library::tree::Path<'_>,
                visit: &mut dyn FnMut(&#library::tree::Path<'_>, &#library::Array),
            ) {
                #(#visits)*
            }

            fn map_leaves(&self, map: &mut dyn FnMut(&#library::Array) -> #library::Array) -> Self {
                Self { #(#maps,)* }
            }

            fn same_structure(&self, other: &Self) -> bool {
                true #(&& #comparisons)*
            }
        }
    })
}

/// How a field takes part in the tree, as its attribute says.
enum Role {
    Child,
    Static,
    Flattened,
    Renamed(LitStr),
}

impl Role {
    fn of(field: &Field) -> syn::Result<Self> {
        let mut role = Self::Child;
        for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("tree")) {
            attribute.parse_nested_meta(|meta| {
                role = match role {
                    Self::Child if meta.path.is_ident("static") => Self::Static,
                    Self::Child if meta.path.is_ident("flatten") => Self::Flattened,
                    Self::Child if meta.path.is_ident("rename") => {
                        Self::Renamed(meta.value()?.parse()?)
                    }
                    _ => {
                        return Err(
                            meta.error("give one of `static`, `flatten` and `rename = \"name\"`")
                        );
                    }
                };
                Ok(())
            })?;
        }
        Ok(role)
    }
}

/// The path to `keyfold-array`, which a user may reach through any crate that re-exports it.
fn library() -> Path {
    use proc_macro_crate::{FoundCrate, crate_name};
    let direct = |package: &str| match crate_name(package).ok()? {
        FoundCrate::Itself => syn::parse_str::<Path>(&package.replace('-', "_")).ok(),
        FoundCrate::Name(name) => syn::parse_str(&name).ok(),
    };
    if let Some(array) = direct("keyfold-array") {
        return parse_quote!(::#array);
    }
    match ["keyfold", "keyfold-rl", "keyfold-envs"].into_iter().find_map(direct) {
        Some(outer) => parse_quote!(::#outer::array),
        None => parse_quote!(::keyfold_array),
    }
}
