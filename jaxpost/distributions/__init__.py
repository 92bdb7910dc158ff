"""The conjugate distributions. Each serves as a prior and as a posterior, and is traceable."""
