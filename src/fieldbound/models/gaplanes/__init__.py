"""GA-Planes: products of line and plane features."""
