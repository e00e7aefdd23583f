//! Macros for types that have one spelling as text.

/// Serde for a type whose wire form is its `Display` text.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
                out.serialize_str(&self.to_string())
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// An enum whose variants each have one fixed name, used for display, parsing and serde.
macro_rules! named_enum {
    ($(#[$doc:meta])* $type:ident, $what:literal { $($(#[$note:meta])* $variant:ident = $name:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $type { $($(#[$note])* $variant),+ }

        impl $type {
            #[allow(dead_code, reason = "not every enum is walked")]
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            pub const NAMES: &[&str] = &[$($name),+];

            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }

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
                    $crate::domain::Error::input($crate::domain::text::unknown($what, name, Self::NAMES))
                })
            }
        }
        $crate::domain::serde_as_text!($type);
    };
}

pub(crate) use {named_enum, serde_as_text};
