//! Macros for types that are stored and sent as text.

/// Implements serde's traits for a type through its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
                out.serialize_str(&self.to_string())
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(from)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// Defines an enum whose variants each have one fixed name, which is used for display, parsing and serde.
///
/// `$what` is the noun in the error for a name that is not known, as in "unknown status".
macro_rules! named_enum {
    ($(#[$doc:meta])* $type:ident, $what:literal { $($(#[$note:meta])* $variant:ident = $name:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $type { $($(#[$note])* $variant),+ }

        impl $type {
            /// Every variant, in the order of their declaration.
            #[allow(dead_code, reason = "not every enum's variants are iterated over")]
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            /// The name of each variant, in the same order.
            pub const NAMES: &[&str] = &[$($name),+];

            /// The name under which the variant is displayed and stored.
            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }

            /// The variant that has this name, if any.
            pub fn named(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)+ _ => None }
            }
        }
        impl std::fmt::Display for $type {
            fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.pad(self.name())
            }
        }
        impl std::str::FromStr for $type {
            type Err = $crate::domain::Error;
            fn from_str(name: &str) -> $crate::domain::Result<Self> {
                Self::named(name).ok_or_else(|| {
                    let message = $crate::domain::text::unknown($what, name, Self::NAMES);
                    $crate::domain::Error::input(message)
                })
            }
        }
        $crate::domain::serde_as_text!($type);
    };
}

pub(crate) use {named_enum, serde_as_text};
