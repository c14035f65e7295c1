/// Gives a struct of settings a method for each field, so that it can be built in one expression.
/// Fields may be added in any release, which rules out `..Default::default()`.
macro_rules! setters {
    ($settings:ty { $($field:ident: $kind:ty,)* } optional { $($optional:ident: $inner:ty,)* }) => {
        impl $settings {
            $(
                #[doc = concat!("Sets the field `", stringify!($field), "`.")]
                #[must_use]
                pub fn $field(self, $field: $kind) -> Self {
                    Self { $field, ..self }
                }
            )*
            $(
                #[doc = concat!("Sets the field `", stringify!($optional), "`.")]
                #[must_use]
                pub fn $optional(self, $optional: $inner) -> Self {
                    Self { $optional: Some($optional), ..self }
                }
            )*
        }
    };
}

pub(crate) use setters;
