//! The CustomResourceDefinitions that Muster ships.
